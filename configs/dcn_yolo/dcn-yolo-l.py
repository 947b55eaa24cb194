# The published network, with the default recipe. dcn-yolo-l_paper_dota.py has the paper's own.
_base_ = ["./dcn-yolo-s.py"]

model = dict(
    backbone=dict(arch="l", deformable_stages=(0, 1, 2, 3)),
    neck=dict(
        in_channels=[256, 512, 1024, 1024],
        widths=[64, 128, 256, 512],
        out_channels=[128, 256, 512, 1024],
        deformable_levels=(0, 1, 2, 3),
    ),
    bbox_head=dict(in_channels=[128, 256, 512, 1024]),
)
optim_wrapper = dict(optimizer=dict(lr=0.002))
