"""Let Inductor order a channels-last map's strides once its size is symbolic, as in a detector's second step.

It compares expressions such as `8 * (width // 4)` and `8` without the sizes that it has seen, and sympy refuses.
"""

from typing import Any


def patch(ir: Any) -> None:
    order = ir.get_fill_order

    def order_by_seen_sizes(strides: Any, shape_env: Any = None) -> Any:
        try:
            return order(strides, shape_env)
        except TypeError:
            return order(strides, ir.V.graph.sizevars.shape_env)

    ir.get_fill_order = order_by_seen_sizes
