"""Building blocks for networks and their losses, shared by the transforms, the methods and the trainer."""
