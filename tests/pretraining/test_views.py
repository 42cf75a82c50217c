import pytest
import torch
from torchvision.transforms.v2 import functional as vision

from mmext.engine.config import read_config
from mmext.ops import gaussian_blur, high_pass
from mmext.pretraining import RandomCrops, Views, colour
from mmext.pretraining.ladder import rung, use_rung
from mmext.pretraining.masks import Masks

PLAIN = dict(jitter_probability=0, grey_probability=0, blur_probabilities=(0, 0))
CPU = torch.device("cpu")


def share(flags):
    return flags.double().mean().item()


def test_kinds_of_mask_come_with_the_stated_probabilities_and_ratios():
    hidden = Masks(cell=8, focal_side=50 / 56).draw(6000, 56, CPU)
    cells = hidden.unflatten(3, (7, 8)).unflatten(2, (7, 8)).sum((3, 5)).flatten(2)
    grid = ((cells == 0) | (cells == 64)).flatten(1).all(1)
    channelwise = (hidden != hidden[:, :1]).flatten(1).any(1)
    assert share(~grid) == pytest.approx(0.2, abs=0.02)
    assert share(channelwise[grid]) == pytest.approx(0.7, abs=0.025)
    assert not channelwise[~grid].any()

    assert ((cells[grid] == 64).sum(2) == 7).all()
    assert (cells[grid] == 64).double().mean((0, 1)).tolist() == pytest.approx([1 / 7] * 49, abs=0.02)
    kept = ~hidden[~grid, 0]
    assert (kept.sum((1, 2)) == 50**2).all() and (kept.any(1).sum(1) == 50).all()
    corners = kept.any(2).int().argmax(1) * 7 + kept.any(1).int().argmax(1)
    assert corners.unique().tolist() == list(range(49))


def test_noise_fills_the_hidden_values_and_no_others():
    torch.manual_seed(3)
    hidden = Masks().draw(8, 224, CPU)
    torch.manual_seed(3)
    masked = Masks().apply(torch.full((8, 3, 224, 224), 9.0))
    assert torch.equal(masked != 9, hidden)
    assert (masked[hidden].mean().item(), masked[hidden].std().item()) == pytest.approx((0, 0.18), abs=0.003)


@pytest.mark.parametrize(
    ("ours", "theirs", "amounts"),
    [
        (colour.scale_brightness, vision.adjust_brightness, (0.2, 1.8)),
        (colour.scale_contrast, vision.adjust_contrast, (0.2, 1.8)),
        (colour.scale_saturation, vision.adjust_saturation, (0.2, 1.8)),
        (colour.turn_hue, vision.adjust_hue, (-0.2, 0.45)),
    ],
)
def test_colour_changes_equal_torchvisions(ours, theirs, amounts):
    images = torch.randint(6, (2, 3, 20, 20)) * 51.0  # with greys and ties
    expected = torch.stack([255 * theirs(image / 255, amount) for image, amount in zip(images, amounts, strict=True)])
    torch.testing.assert_close(ours(images, torch.tensor(amounts).view(2, 1, 1, 1)), expected, atol=2e-3, rtol=0)


def test_blur_and_filter_equal_torchvisions():
    images = torch.rand(2, 3, 20, 31)
    expected = [
        vision.gaussian_blur(image, [13, 13], [sigma] * 2) for image, sigma in zip(images, (0.1, 2.0), strict=True)
    ]
    torch.testing.assert_close(gaussian_blur(images, torch.tensor([0.1, 2.0]), 13), torch.stack(expected))
    torch.testing.assert_close(
        high_pass(images[0], 5, 11), images[0] - vision.gaussian_blur(images[0], [11, 11], [5, 5])
    )


@pytest.mark.parametrize(
    ("switch", "shares"),
    [
        (dict(jitter_probability=0.8), [0.8] * 3),
        (dict(grey_probability=0.2), [0.2] * 3),
        (dict(blur_probabilities=(1.0, 0.1), blur_sigma=(1, 2)), [1.0, 0.1, 0.1]),
    ],
)
def test_each_branch_is_augmented_as_often_as_stated(switch, shares):
    batch = {"inputs": [torch.randint(256, (3, 3, 8, 8), dtype=torch.uint8)] * 3000}
    changed = (Views(**PLAIN | switch)(batch)["inputs"] != Views(**PLAIN)(batch)["inputs"]).flatten(2).any(2)
    assert changed.double().mean(1).tolist() == pytest.approx(shares, abs=0.025)


def test_masks_come_after_the_filter():
    batch = {"inputs": [torch.randint(256, (2, 3, 56, 56), dtype=torch.uint8)] * 4}
    options = dict(PLAIN, high_pass=dict(sigma=5, kernel_size=11))
    masked = Views(**options, masks=dict(cell=8, noise_std=0, focal_probability=0))(batch)["inputs"]
    expected = high_pass(Views(**PLAIN)(batch)["inputs"], 5, 11)
    assert share(masked == 0) == pytest.approx(1 / 7, abs=1e-4)
    torch.testing.assert_close(masked, expected * (masked != 0))


@pytest.mark.parametrize("independent", [True, False])
def test_crops_are_shared_only_on_request(independent):
    crops = RandomCrops(16, 3, independent=independent)({"img": torch.randint(256, (40, 50, 3)).byte().numpy()})[
        "inputs"
    ]
    assert crops.shape == (3, 3, 16, 16)
    assert len(crops.unique(dim=0)) == (3 if independent else 1)


def test_each_rung_changes_the_recipe_and_is_a_valid_set_of_options():
    from mmext.engine.overrides import apply_overrides
    from mmext.engine.recipe import differences, recipe_of

    recipes = []
    for number in range(10):
        edited, overridden = read_config("pretrain_mscn_r50"), read_config("pretrain_mscn_r50")
        use_rung(edited, number), apply_overrides(overridden, rung(number))
        recipes.append(recipe_of(edited))
        assert recipes[-1] == recipe_of(overridden)
    assert all(differences(*recipes[number : number + 2]) for number in range(9))
    full = recipe_of(read_config("pretrain_mscn_r50"))
    assert differences(recipes[9], full) == ["model.data_preprocessor.masks.grid_ratio: 0.3 then, 0.15 now"]
