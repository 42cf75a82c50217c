"""Write narrow classifiers with mmpretrain 1.2.0, and their stage outputs. Run it where that is installed.

It is no test dependency because mmdet imports it when it can, and it does not import beside current transformers.
"""

import torch

from tests.checkpoints.test_layouts import DEPTHS, IMAGES, MMPRETRAIN_FILES, MMPRETRAIN_WIDTHS, scrambled

REPLKNET = dict(large_kernel_sizes=[7] * 4, layers=DEPTHS, channels=MMPRETRAIN_WIDTHS, small_kernel=5, dw_ratio=1)
BACKBONES = {"RepLKNet": REPLKNET, "ConvNeXt": dict(depths=DEPTHS, channels=MMPRETRAIN_WIDTHS)}

if __name__ == "__main__":
    from mmpretrain.registry import MODELS

    torch.manual_seed(0)
    for family, arch in BACKBONES.items():
        head = dict(type="LinearClsHead", num_classes=3, in_channels=MMPRETRAIN_WIDTHS[-1])
        model = scrambled(MODELS.build(dict(type="ImageClassifier", backbone=dict(type=family, arch=arch), head=head)))
        maps = []
        for stage in model.backbone.stages:
            stage.register_forward_hook(lambda _module, _inputs, output, maps=maps: maps.append(output))
        with torch.no_grad():
            model.backbone(IMAGES)
        torch.save({"state_dict": model.state_dict(), "maps": maps}, MMPRETRAIN_FILES / f"mmpretrain_{family}.pth")
