"""What makes a training faster, for any torch model: Muon, a fused loss, dropout and bf16."""
