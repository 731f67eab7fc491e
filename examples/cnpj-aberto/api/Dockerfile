FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends python3-fastapi python3-uvicorn python3-redis python3-jwt python3-psycopg2 \
    && rm -rf /var/lib/apt/lists/*
WORKDIR /app
COPY *.py ./
USER nobody
CMD ["python3", "-m", "uvicorn", "--host", "0.0.0.0", "main:app"]
