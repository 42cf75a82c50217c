"""`mmext sweep`: backbones x tasks x seeds. Only its check imports torch, and in a process of its own."""
