"""What every refusal of the command must look like."""


def assert_refused(result, message):
    status, output, errors = result
    assert (status, output) == (2, "")
    assert message in errors and "Traceback" not in errors and len(errors) < 700
