"""One trainer for LoRA, full fine-tuning and training from scratch.

Start reading at api.py, then trainer.py, losses.py and objective.py.
"""
