"""`make gpu`: check and time everything on a real GPU. It needs no network, and no package but the core's."""
