import sys

from tf_faces.cli.main import main

if __name__ == "__main__":
    sys.exit(main())
