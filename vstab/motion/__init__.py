"""Motion estimation between adjacent frames."""
