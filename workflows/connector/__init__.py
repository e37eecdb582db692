"""The connector that the compiler uses for CREATE WORKFLOW. A script cannot name it."""

from tailrace.connectors import Connector
from tailrace.workflows.connector.sink import WorkflowSink
from tailrace.workflows.connector.source import WorkflowSource

connector = Connector(source=WorkflowSource, sink=WorkflowSink)
