# The paper's network C: DPModule alone.
_base_ = ["./mwdpnet-l_paper_vedai.py"]

model = dict(neck=dict(fusion=False, cagm=False))
