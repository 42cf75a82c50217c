"""Name and count the images that pretraining had to skip."""

from typing import Any

import torch
from mmengine.dist import all_gather_object, all_reduce
from mmengine.hooks import Hook

from mmext.registry import HOOKS


@HOOKS.register_module()
class UnreadableImagesHook(Hook):
    def before_train(self, runner: Any) -> None:
        self.known = set(runner.message_hub.get_info("unreadable_images", ()))
        self._record(runner)

    def before_train_iter(self, runner: Any, batch_idx: int, data_batch: Any = None) -> None:
        news = {
            path: reason for sample in data_batch["unreadable"] for path, reason in sample if path not in self.known
        }
        anywhere = torch.tensor(len(news))
        all_reduce(anywhere)
        if anywhere:
            news = {path: reason for found in all_gather_object(news) for path, reason in found.items()}
            for reason in news.values():
                runner.logger.warning(f"Skipped an image. {reason}")
            self.known |= news.keys()
            self._record(runner)

    def _record(self, runner: Any) -> None:
        if self.known:
            runner.message_hub.update_info("unreadable_images", sorted(self.known))
            runner.train_dataloader.dataset.source.dropped["unreadable images"] = len(self.known)
