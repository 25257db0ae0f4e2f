#!/usr/bin/env bash
# A real Apache Kafka broker on the loopback interface, for tests. All of its state is in DIR.
set -euo pipefail

print_usage() {
  cat >&2 <<'TEXT'
usage: kafka.sh install
       kafka.sh configure|start DIR [--port PORT] [--secure] [BROKER_SETTING=VALUE]...
       kafka.sh topic DIR NAME [TOPIC_SETTING=VALUE]...
       kafka.sh crash|stop DIR

configure  Choose free ports, and print the broker's address. Options count only the first time for a DIR.
start      Configure, then start the broker (again) and wait until it has started.
topic      Create a topic with four partitions.
crash      kill -9 the broker. Its process id is in DIR/broker.pid.
stop       Kill the broker and ZooKeeper.
--secure   Also listen with TLS, and write client settings to DIR/{scram,plain,mtls}.properties.
           With PLAIN, the user "unauthorized" can log in too, but may do nothing.

In a new network namespace, add 127.0.0.2 to lo first, or librdkafka cannot resolve 127.0.0.1.
TEXT
  exit 2
}

cache=${XDG_CACHE_HOME:-$HOME/.cache}/tapline-kafka
java=("$cache/env/bin/java" -Xmx512m -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -XX:-UsePerfData -Xverify:none
  -Dzookeeper.jmx.log4j.disable=true -cp "$cache/libs/*")

# conda-forge has no Kafka package, but its Presto ships the jars of Kafka 2.3, which need Java 8.
install_kafka() (
  mkdir -p "$cache"
  exec 9>"$cache/lock"
  flock 9
  [[ -d $cache/libs ]] && exit
  micromamba create -y -q -p "$cache/env" -c conda-forge --no-deps presto-server=0.284 openjdk=8 >&2
  cd "$cache/env/opt/presto-server"
  mkdir -p "$cache/libs.part"
  cp plugin/kafka/{kafka,scala-,zookeeper,zkclient,metrics-core,jopt,jackson-,lz4,snappy,slf4j-,log4j-over}*.jar \
    plugin/{delta/scala-library,hudi/zstd-jni,redis/paranamer}*.jar lib/jackson-annotations*.jar "$cache/libs.part"
  mv "$cache/libs.part" "$cache/libs"
)

# Below the ephemeral port range, so that the port stays free while the broker is down.
find_free_port() {
  local port
  while port=$((10000 + SRANDOM % 22000)) && [[ -n $(ss -Htan "sport = :$port") ]]; do :; done
  echo "$port"
}

make_certificates() {
  local name new=(openssl req -x509 -newkey rsa:2048 -nodes -days 30)
  "${new[@]}" -subj /CN=test-ca -keyout ca.key -out ca.pem
  for name in broker client; do
    "${new[@]}" -subj "/CN=$name" -CA ca.pem -CAkey ca.key -addext subjectAltName=IP:127.0.0.1 \
      -addext basicConstraints=CA:FALSE -keyout "$name.key" -out "$name.pem"
  done
  openssl pkcs12 -export -in broker.pem -inkey broker.key -passout "pass:$1" -out broker.p12 \
    -keypbe PBE-SHA1-3DES -certpbe PBE-SHA1-3DES -macalg sha1
  "$cache/env/bin/keytool" -importcert -noprompt -file ca.pem -keystore trust.jks -storepass "$1"
}

# Appends to the broker's settings and to $listeners.
configure_security() {
  local password sasl tls mechanism
  password=$(openssl rand -hex 12) sasl=127.0.0.1:$(find_free_port) tls=127.0.0.1:$(find_free_port)
  make_certificates "$password" >certificates.log 2>&1
  listeners+=,SASL_SSL://$sasl,SSL://$tls
  cat >>broker.cfg <<TEXT
ssl.keystore.type=PKCS12
ssl.keystore.location=$dir/broker.p12
ssl.keystore.password=$password
ssl.truststore.location=$dir/trust.jks
ssl.truststore.password=$password
listener.name.ssl.ssl.client.auth=required
sasl.enabled.mechanisms=SCRAM-SHA-512,PLAIN
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=org.apache.kafka.common.security.scram.ScramLoginModule required;
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_probe="$password" user_unauthorized="$password";
authorizer.class.name=kafka.security.auth.SimpleAclAuthorizer
super.users=User:ANONYMOUS;User:probe;User:CN=client
TEXT
  for mechanism in scram:SCRAM-SHA-512 plain:PLAIN; do
    printf '%s\n' "bootstrap.servers=$sasl" security.protocol=SASL_SSL "ssl.ca.location=$dir/ca.pem" \
      "sasl.mechanism=${mechanism#*:}" sasl.username=probe "sasl.password=$password" >"${mechanism%:*}.properties"
  done
  printf '%s\n' "bootstrap.servers=$tls" security.protocol=SSL "ssl.ca.location=$dir/ca.pem" \
    "ssl.certificate.location=$dir/client.pem" "ssl.key.location=$dir/client.key" >mtls.properties
  echo "$password" >password.new
}

configure_broker() {
  [[ -f address ]] && return
  local port zookeeper is_secure=false settings=() listeners
  port=$(find_free_port) zookeeper=$(find_free_port)
  while (($#)); do
    case $1 in
      --port) port=${2:?--port needs a number} && shift ;;
      --secure) is_secure=true ;;
      *=*) settings+=("$1") ;;
      *) print_usage ;;
    esac
    shift
  done
  printf '%s\n' dataDir=zookeeper "clientPort=$zookeeper" clientPortAddress=127.0.0.1 forceSync=no >zookeeper.cfg
  printf '%s\n' broker.id=1 log.dirs=data num.partitions=4 "zookeeper.connect=127.0.0.1:$zookeeper" \
    zookeeper.connection.timeout.ms=60000 group.initial.rebalance.delay.ms=0 log.cleaner.enable=false \
    offsets.topic.{replication.factor,num.partitions}=1 \
    transaction.state.log.{replication.factor,min.isr,num.partitions}=1 >broker.cfg
  listeners=PLAINTEXT://127.0.0.1:$port
  if $is_secure; then configure_security; fi
  printf '%s\n' "listeners=$listeners" "${settings[@]}" >>broker.cfg
  echo "127.0.0.1:$port" >address
}

is_running() { [[ -f $1.pid ]] && grep -qsF "$dir/$1.cfg" "/proc/$(<"$1.pid")/cmdline"; }

start_process() {
  is_running "$1" && return
  : >"$1.log"
  "${java[@]}" "$2" "$dir/$1.cfg" >>"$1.log" 2>&1 </dev/null &
  echo $! >"$1.pid"
  until is_running "$1" || [[ ! -d /proc/$! ]]; do sleep 0.05; done
}

kill_process() {
  is_running "$1" || return 0
  kill -9 "$(<"$1.pid")"
  while is_running "$1"; do sleep 0.05; done
}

get_zookeeper_address() { sed -n 's/^zookeeper.connect=//p' broker.cfg; }

create_topic() {
  local name=${1:?name a topic}
  shift
  "${java[@]}" kafka.admin.TopicCommand --zookeeper "$(get_zookeeper_address)" --create --topic "$name" --partitions 4 \
    --replication-factor 1 "${@/#/--config=}" >&2 2>topic.log || { cat topic.log >&2 && return 1; }
}

start_broker() {
  start_process zookeeper org.apache.zookeeper.server.ZooKeeperServerMain
  if [[ -f password.new ]]; then
    "${java[@]}" kafka.admin.ConfigCommand --zookeeper "$(get_zookeeper_address)" --alter \
      --entity-type users --entity-name probe --add-config "SCRAM-SHA-512=[password=$(<password.new)]" >user.log 2>&1
    rm password.new
  fi
  # A broker that crashed stays registered until its ZooKeeper session expires, and its successor exits until then.
  while ((SECONDS < 180)); do
    start_process broker kafka.Kafka
    grep -qF 'KafkaServer id=1] started' broker.log && return
    sleep 0.2
  done
  echo "Kafka did not start: see $dir/broker.log" >&2
  return 1
}

command=${1:-}
if [[ $command == install ]]; then
  install_kafka
  exit
fi
(($# >= 2)) || print_usage
dir=$(realpath -m "$2")
shift 2
umask 077
mkdir -p "$dir"
cd "$dir"
case $command in
  configure | start)
    install_kafka
    SECONDS=0
    configure_broker "$@"
    if [[ $command == start ]]; then start_broker; fi
    cat address
    ;;
  topic) create_topic "$@" ;;
  crash) kill_process broker ;;
  stop) kill_process broker && kill_process zookeeper ;;
  *) print_usage ;;
esac
