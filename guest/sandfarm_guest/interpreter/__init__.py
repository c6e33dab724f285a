"""The code interpreter: an HTTP server that runs cells in Jupyter kernels and shells, and speaks E2B's protocol.

Unlike the agent, it runs on the `code-interpreter` template's Python and uses that template's libraries. It comes with
the tools image all the same, so a change to it needs no new release of the template, or of those built from it.
"""

PORT = 49999
DATA_TYPE, CHART_TYPE = "application/vnd.sandfarm.data+json", "application/vnd.sandfarm.chart+json"
