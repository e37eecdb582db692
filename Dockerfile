# One image for the server and its workers. Add what your Python functions import in a later stage.
FROM python:3.11-slim AS build
ARG EXTRAS=avro,delta,iceberg,kafka,kubernetes,mqtt,nats,postgres,protobuf,redis,s3,web
COPY . /source
RUN python -m venv /opt/tailrace \
    && /opt/tailrace/bin/pip install --no-cache-dir \
        --constraint /source/requirements-dev.txt "/source[$EXTRAS]"

FROM python:3.11-slim
COPY --from=build /opt/tailrace /opt/tailrace
ENV PATH=/opt/tailrace/bin:$PATH
RUN useradd --uid 10001 --create-home tailrace
USER 10001
WORKDIR /home/tailrace
ENTRYPOINT ["tailrace"]
