FROM python:3.13.7-slim
COPY pyproject.toml README.md LICENSE /src/
COPY agenttrace /src/agenttrace
RUN pip install --no-cache-dir "/src[postgres]" && useradd --create-home agenttrace
USER agenttrace
ENTRYPOINT ["agenttrace"]
