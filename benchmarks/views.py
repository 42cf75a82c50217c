"""The cost of making MSCN's views from JPEG files, beside a per-image recipe and a ResNet-50 step."""

import tempfile
from pathlib import Path

import torch
from mmengine.dataset import pseudo_collate
from mmengine.optim import OptimWrapper
from mmengine.registry import DATASETS, MODELS
from PIL import Image
from torchvision import transforms
from torchvision.transforms.functional import gaussian_blur

from benchmarks.timing import best_seconds, print_header, print_row
from mmext.compat.allocator import keep_freed_memory
from mmext.data.generated import save_image, scenes
from mmext.engine.config import read_config

BATCH = 16


def masked(view: torch.Tensor) -> torch.Tensor:
    hidden = torch.ones_like(view, dtype=torch.bool)
    if torch.rand(()) < 0.2:
        top, left = torch.randint(25, (2,))
        hidden[:, top : top + 200, left : left + 200] = False
    else:
        grids = torch.stack([torch.randperm(49) < 7 for _ in range(3 if torch.rand(()) < 0.7 else 1)])
        hidden = grids.view(-1, 7, 7).repeat_interleave(32, 1).repeat_interleave(32, 2)
    return torch.where(hidden, 0.18 * torch.randn_like(view), view)


def per_image_recipe(blur_probability: float) -> transforms.Compose:
    return transforms.Compose(
        [
            transforms.RandomResizedCrop(224),
            transforms.RandomHorizontalFlip(),
            transforms.RandomApply([transforms.ColorJitter(0.8, 0.8, 0.8, 0.2)], 0.8),
            transforms.RandomGrayscale(0.2),
            transforms.RandomApply([transforms.GaussianBlur(13)], blur_probability),
            transforms.ToTensor(),
            transforms.Normalize((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
            lambda view: masked(view - gaussian_blur(view, 11, 5.0)),
        ]
    )


def main() -> None:
    keep_freed_memory()  # as a run does; both sides gain from it
    cfg = read_config("pretrain_mscn_r50")
    model, recipes = MODELS.build(cfg.model), [per_image_recipe(chance) for chance in (1.0, 0.1, 0.1)]
    optimiser = OptimWrapper(torch.optim.SGD(model.parameters(), lr=0.01))
    with tempfile.TemporaryDirectory() as folder:
        for scene in scenes("train", BATCH, size=(500, 375)):  # ImageNet's commonest size
            save_image(scene.image, Path(folder, f"{scene.name}.jpg"))
        dataset = DATASETS.build({**cfg.train_dataloader.dataset, "data_root": folder})

        def ours() -> torch.Tensor:
            return model.data_preprocessor(pseudo_collate([dataset[i] for i in range(BATCH)]), True)["inputs"]

        def per_image() -> torch.Tensor:
            images = [Image.open(path).convert("RGB") for path in Path(folder).iterdir()]
            return torch.stack([recipe(image) for recipe in recipes for image in images])

        def eight_times(job: object) -> object:  # a batch's cost depends on its draws
            return lambda: [job() for _ in range(8)]

        views = ours()
        batched, one_by_one = (seconds / 8 for seconds in best_seconds([eight_times(ours), eight_times(per_image)]))
        (step,) = best_seconds([lambda: optimiser.update_params(model(views, mode="loss")["loss_nt_xent"])])
    print_header(f"{BATCH} images, three 224x224 views each", "ms", "Share of the step")
    for name, seconds in (("mmext", batched), ("Per image, PIL and torchvision", one_by_one), ("ResNet-50 step", step)):
        print_row(name, f"{1000 * seconds:.0f}", f"{seconds / step:.1%}")
    print(f"\nmmext makes views {one_by_one / batched:.2f}x as fast.")


if __name__ == "__main__":
    main()
