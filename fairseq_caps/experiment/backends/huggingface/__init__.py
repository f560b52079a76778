"""The back end for a recipe with [model]: pretrained models, trained by transformers' Trainer."""
