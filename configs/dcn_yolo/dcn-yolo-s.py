_base_ = ["./dcn-yolo-n.py"]

model = dict(
    backbone=dict(arch="s", deformable_stages=(1, 2, 3), deformable_downsampling=True, act="SiLU"),
    neck=dict(
        in_channels=[128, 256, 512, 512],
        widths=[32, 64, 128, 256],
        out_channels=[64, 128, 256, 512],
        depth=4,
        deformable_levels=(1, 2, 3),
        light=False,
        thin_finest=False,
        act="SiLU",
    ),
    bbox_head=dict(in_channels=[64, 128, 256, 512]),
)
