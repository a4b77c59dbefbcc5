# The proxy as a service: docs/service.md says how to run it.
FROM python:3.13-slim AS build
COPY pyproject.toml README.md LICENSE /source/
COPY convdoctor /source/convdoctor
COPY man /source/man
RUN python -m venv /opt/convdoctor && /opt/convdoctor/bin/pip install --no-cache-dir "/source[aws,postgres]"

FROM python:3.13-slim
COPY --from=build /opt/convdoctor /opt/convdoctor
RUN useradd --uid 10001 --create-home convdoctor
# A number, so that Kubernetes can verify runAsNonRoot.
USER 10001
WORKDIR /home/convdoctor
ENV PATH=/opt/convdoctor/bin:$PATH CONVDOCTOR_LISTEN=0.0.0.0 CONVDOCTOR_PORT=8400
EXPOSE 8400
HEALTHCHECK --interval=10s --timeout=3s CMD ["python", "-c", "import http.client, os, sys; c = http.client.HTTPConnection('127.0.0.1', int(os.environ['CONVDOCTOR_PORT'])); c.request('GET', '/_convdoctor/health'); sys.exit(c.getresponse().status != 200)"]
ENTRYPOINT ["convdoctor"]
CMD ["proxy"]
