"""The HTML report of an evaluation, which the command and the API both write."""
