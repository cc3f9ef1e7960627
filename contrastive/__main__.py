"""What `python -m contrastive` and `accelerate launch -m contrastive` start."""

from contrastive.cli import main

raise SystemExit(main())
