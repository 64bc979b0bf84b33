"""Spark's errors come back as one message, of the right class."""

import pytest
from pyspark.errors import PythonException

from kmeans_spark.cli.spark_errors import spark_errors_explained
from kmeans_spark.core.errors import InputError, NoRows


class Grandchild(NoRows):
    pass


@pytest.mark.parametrize("kind", [InputError, NoRows, Grandchild])
def test_an_input_error_on_an_executor_keeps_its_class(kind):
    trace = f"Traceback:\n  File x\n{kind.__module__}.{kind.__name__}: Row 3: bad.\n\tat Task.run"
    with pytest.raises(InputError) as raised, spark_errors_explained():
        raise PythonException(trace)
    assert (type(raised.value), str(raised.value)) == (kind, "Row 3: bad.")
