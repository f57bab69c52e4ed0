"""Task execution on Ray, storage and output tables. Independent of video and labels."""
