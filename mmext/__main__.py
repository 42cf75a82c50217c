from mmext.cli import main

raise SystemExit(main())
