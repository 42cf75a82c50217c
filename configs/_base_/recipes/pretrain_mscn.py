# docs/pretraining.md says which of these values are the paper's and which are our choice.
_base_ = "../runtime.py"

task, head, fixed_optimiser = "pretraining", "mscn", True

model = dict(
    type="mmext.SiameseNetwork",
    data_preprocessor=dict(
        type="mmext.Views",
        jitter=(0.8, 0.8, 0.8, 0.2),
        jitter_probability=0.8,
        grey_probability=0.2,
        blur_probabilities=(1.0, 0.1),
        blur_sigma=(0.1, 2.0),
        high_pass=dict(sigma=5.0, kernel_size=11),
        masks=dict(
            focal_probability=0.2,
            focal_side=200 / 224,
            cell=32,
            grid_ratio=0.15,
            channelwise_probability=0.7,
            noise_std=0.18,
        ),
    ),
    hidden_width=2048,
    embedding_width=128,
    temperature=0.1,
)

train_dataloader = dict(
    batch_size=4096,
    dataset=dict(
        type="mmext.ImageFolder",
        data_root="data/imagenet/train",
        pipeline=[dict(type="mmext.RandomCrops", size=224, count=3, area=(0.08, 1.0), independent=True)],
    ),
)
val_dataloader = val_cfg = test_dataloader = test_cfg = None

train_cfg = dict(type="mmext.PretrainLoop", max_epochs=800)
# With lr=None, the loop derives the rate from the global batch.
optim_wrapper = dict(
    optimizer=dict(_delete_=True, type="mmext.Lars", lr=None, momentum=0.9, weight_decay=1e-6, trust_coeff=0.001)
)
param_scheduler = dict(type="mmext.Schedule", by_epoch=False, decay="cosine", warmup=10 / 800)
default_hooks = dict(global_batch=dict(size=4096), unreadable=dict(type="mmext.UnreadableImagesHook"))
