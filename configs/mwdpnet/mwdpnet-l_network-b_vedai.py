# The paper's network B: CAGM alone.
_base_ = ["./mwdpnet-l_paper_vedai.py"]

model = dict(neck=dict(fusion=False, dp=False))
