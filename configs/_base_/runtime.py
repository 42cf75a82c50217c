# What every recipe shares. The loaders' data sets and pipelines come from mmext.engine.compose.
randomness = dict(seed=0)
log_processor = dict(by_epoch=False)
visualizer = dict(type="Visualizer", vis_backends=[dict(type="LocalVisBackend")])
default_hooks = dict(
    global_batch=dict(type="mmext.GlobalBatchHook", size=16),
    memory=dict(type="mmext.MemoryHook"),
    finite=dict(type="mmext.FiniteHook"),
    facts=dict(type="mmext.FactsHook"),
    logger=dict(type="mmext.ProgressHook", interval=50),
    checkpoint=dict(type="mmext.CheckpointHook", interval=2000, max_keep_ckpts=2),
)

optim_wrapper = dict(
    type="OptimWrapper",
    constructor="mmext.ParameterGroups",
    optimizer=dict(type="AdamW", betas=(0.9, 0.999)),
)
train_cfg = dict(type="mmext.TrainLoop", val_interval=16_000)
val_cfg = dict(type="mmext.ValLoop")
test_cfg = dict(type="mmext.TestLoop")

# batch_size is per process. `mmext train` derives it from the global batch.
train_dataloader = dict(batch_size=16, sampler=dict(type="mmext.SeekableSampler"), dataset=dict())
val_dataloader = dict(batch_size=1, sampler=dict(type="DefaultSampler", shuffle=False), dataset=dict())
test_dataloader = dict(batch_size=1, sampler=dict(type="DefaultSampler", shuffle=False), dataset=dict())
