"""The input layer that all jobs share: listing clips and data sets, and downloading them."""
