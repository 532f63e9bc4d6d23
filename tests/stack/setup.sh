# shellcheck shell=bash
# Sourced by tests/run and tests/bench/run. It names the cache folder and defines the functions
# that fill it; nothing is installed until one of them is called.

FRAZIL_TESTS=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
export FRAZIL_CACHE=${FRAZIL_CACHE:-${XDG_CACHE_HOME:-$HOME/.cache}/frazil}
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-$FRAZIL_CACHE/target}
export PYTHONPATH=$FRAZIL_TESTS${PYTHONPATH:+:$PYTHONPATH}
export PATH=$FRAZIL_CACHE/venv/bin:$PATH
export no_proxy=127.0.0.1${no_proxy:+,$no_proxy}

# No S3 client may find the user's own account, or ask an instance's metadata service for one.
unset "${!AWS_@}"
export AWS_EC2_METADATA_DISABLED=true AWS_SHARED_CREDENTIALS_FILE=/dev/null AWS_CONFIG_FILE=/dev/null

# Python with the pinned clients, readers and linters. It comes first on PATH.
install_python() {
    when_changed venv make_venv "$FRAZIL_TESTS/requirements.txt"
}

# What the tests and the benchmark both start or import.
install_stack() {
    local java=$FRAZIL_TESTS/stack/java
    install_python
    when_changed kafka fetch_jars "$java/kafka/pom.xml"
    when_changed kafka-restartable fetch_jars "$java/kafka-restartable/pom.xml"
    when_changed iceberg fetch_jars "$java/iceberg/pom.xml"
    when_changed apicurio unpack_apicurio "$java/apicurio/pom.xml"
    when_changed classes compile_java "$java"/src/*.java
    when_changed minio fetch_programs "$FRAZIL_TESTS/stack/minio.yml"
}

# Kafka Connect, Debezium and Spark, which only the tests start. PostgreSQL comes from the system's packages.
install_engines() {
    local java=$FRAZIL_TESTS/stack/java
    when_changed connect build_launcher "$java/connect/pom.xml" "$java"/connect/src/*.java
    when_changed debezium build_launcher "$java/debezium/pom.xml" "$java"/debezium/src/*.java
    when_changed spark build_launcher "$java/spark/pom.xml" "$java"/spark/src/*.java
}

# What the benchmark compares Frazil with.
install_peers() {
    local connect=$FRAZIL_TESTS/stack/java/connect java=$FRAZIL_TESTS/bench/peers/java
    when_changed connect-peer build_launcher "$connect/pom.xml" "$connect"/src/*.java \
        "$java"/{shared,connect}/*.java
    when_changed flink-peer build_launcher "$java/flink/pom.xml" "$java"/{shared,flink}/*.java
}

# when_changed PART BUILDER INPUT...
# Calls `BUILDER <cache>/PART INPUT...` on an empty folder, unless the part was already built from
# the same inputs. The stamp is written last, so an interrupted install starts again.
when_changed() {
    local folder=$FRAZIL_CACHE/$1 builder=$2 digest
    shift 2
    digest=$(cat "$@" | cksum)
    if [[ -f $folder/.stamp && $(<"$folder/.stamp") == "$digest" ]]; then
        return
    fi
    echo "installing $folder" >&2
    rm -rf "$folder"
    mkdir -p "$folder"
    "$builder" "$folder" "$@"
    echo "$digest" >"$folder/.stamp"
}

make_venv() {
    python3 -m venv "$1"
    "$1/bin/pip" install --quiet --disable-pip-version-check --no-compile --requirement "$2"
}

fetch_programs() {
    if ! command -v micromamba >/dev/null; then
        echo "micromamba is missing: put it on PATH, so that $2 can be installed from conda-forge" >&2
        return 1
    fi
    micromamba create --quiet --yes --override-channels --channel conda-forge \
        --prefix "$1/env" --file "$2"
}

fetch_jars() {
    mvn --batch-mode --quiet -Dstyle.color=never --file "$2" -DoutputDirectory="$1" \
        org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies
}

unpack_apicurio() {
    fetch_jars "$@"
    tar --extract --file "$1"/*.tar.gz --directory "$1"
    rm "$1"/*.tar.gz
    mv "$1"/*-runner.jar "$1/runner.jar"
}

compile_java() {
    javac -proc:none --class-path "$FRAZIL_CACHE/iceberg/*" -d "$@"
}

# build_launcher FOLDER POM SOURCE...
# Fetches the jars of the pom, and adds one more that holds the compiled sources.
build_launcher() {
    fetch_jars "$1" "$2"
    javac -proc:none --class-path "$1/*" -d "$1/classes" "${@:3}"
    jar --create --file "$1/launcher.jar" -C "$1/classes" .
    rm -r "$1/classes"
}
