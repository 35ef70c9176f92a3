"""The commands as users call them: `train`, `compare`, `evaluate`, `check` and `rebuild_report`.

Each of those modules reads from top to bottom. The other modules are their steps: request → prepare → run →
robustness → summary → verdict.
"""
