# The paper's network A: a plain pyramid.
_base_ = ["./mwdpnet-l_paper_vedai.py"]

model = dict(neck=dict(fusion=False, dp=False, cagm=False))
