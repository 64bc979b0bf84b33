"""Entry point for spark-submit. It takes the arguments of `kmeans-spark fit`."""

import sys

from kmeans_spark.cli.main import main

if __name__ == "__main__":
    main(["fit", *sys.argv[1:]])
