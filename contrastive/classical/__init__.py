"""Features that need no back-propagation: sparse coding, and keypoint matching."""
