# Build from the repository's root: docker build -f deploy/Dockerfile .
FROM python:3.11-slim-trixie AS build
RUN python -m venv /opt/zdrgate
COPY deploy/requirements.txt /tmp/
RUN /opt/zdrgate/bin/pip install --no-cache-dir -r /tmp/requirements.txt
COPY . /src
RUN /opt/zdrgate/bin/pip install --no-cache-dir --no-deps /src

FROM python:3.11-slim-trixie
# Git says what the agent's commits would take. The workspace is another user's, and read-only.
RUN apt-get update \
  && apt-get install -y --no-install-recommends git \
  && rm -rf /var/lib/apt/lists/* \
  && git config --system safe.directory '*'
RUN useradd --uid 10001 zdrgate && install -d -o zdrgate -m 700 /state
COPY --from=build /opt/zdrgate /opt/zdrgate
ENV PATH=/opt/zdrgate/bin:$PATH ZDRGATE_SERVER__STATE_DIR=/state
USER 10001
VOLUME /state
EXPOSE 8484 8485
HEALTHCHECK --interval=10s --timeout=5s --start-period=10s \
  CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8484); c.request('GET', '/healthz'); exit(c.getresponse().status != 200)"]
# In this form zdrgate gets SIGTERM itself, and lets open streams finish.
ENTRYPOINT ["zdrgate"]
CMD ["serve", "--host", "0.0.0.0"]
