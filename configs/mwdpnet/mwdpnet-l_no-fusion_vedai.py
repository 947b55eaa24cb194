# The paper's MwdpNet*: DPModule and CAGM.
_base_ = ["./mwdpnet-l_paper_vedai.py"]

model = dict(neck=dict(fusion=False))
