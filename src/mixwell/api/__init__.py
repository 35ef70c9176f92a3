"""`train`, `compare` and `evaluate` as users call them. Each joins the layers below."""
