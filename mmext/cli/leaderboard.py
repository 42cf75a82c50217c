from mmext.cli.options import AddVerb


def add_verbs(add: AddVerb) -> None:
    """Add this group of verbs."""
