"""Execution of one function on a group of workers that form a `torch.distributed` process group."""
