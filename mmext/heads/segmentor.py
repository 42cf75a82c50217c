"""mmseg's encoder-decoder around any backbone."""

from typing import Any

from mmseg.models import EncoderDecoder

from mmext.backbones import Backbone
from mmext.heads.fitting import FitsBackbone, set_widths
from mmext.registry import MODELS


@MODELS.register_module()
class Segmentor(FitsBackbone, EncoderDecoder):
    def fit_heads(self, backbone: Backbone, parts: dict[str, Any]) -> None:
        for name in ("decode_head", "auxiliary_head"):
            heads = parts.get(name) or []
            for head in heads if isinstance(heads, list) else [heads]:
                index = head.get("in_index", -1)
                widths = backbone.widths[index] if isinstance(index, int) else [backbone.widths[i] for i in index]
                set_widths(head, widths, name)
