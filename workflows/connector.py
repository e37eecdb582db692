"""What the compiler writes for CREATE WORKFLOW. A script cannot name it."""

from tailrace.connectors import Connector
from tailrace.workflows.sink import WorkflowSink
from tailrace.workflows.source import WorkflowSource

connector = Connector(source=WorkflowSource, sink=WorkflowSink)
