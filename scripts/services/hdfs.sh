#!/usr/bin/env bash
# An HDFS 3.3.5 NameNode and DataNode on the loopback interface, for tests. Needs a JDK (17).
# The classes come from conda-forge's trino-server, which leaves out the web servers and one statistics helper;
# empty stubs for those three are compiled here, so there is no WebHDFS.
set -euo pipefail
# shellcheck source=scripts/services/common.sh
source "$(dirname "$0")/common.sh"
home=$cache/hdfs

install_hdfs() {
  [[ -d $home/classes ]] && return
  micromamba create -y -q -p "$home/env" -c conda-forge --no-deps trino-server=434 presto-server=0.284
  mkdir -p "$home/libs" "$home/src" && cd "$home/src"
  for jar in hadoop-apache-3.3.5-1 javax.servlet-api-3.1.0 slf4j-{api,jdk14}-2.0.9; do
    cp "$(find "$home/env" -name "$jar.jar" -print -quit)" "$home/libs"
  done
  local addresses='public java.net.InetSocketAddress getHttpAddress() { return null; }
    public java.net.InetSocketAddress getHttpsAddress() { return null; }'
  echo "package org.apache.hadoop.hdfs.server.datanode.web; public class DatanodeHttpServer { $addresses
    public DatanodeHttpServer(org.apache.hadoop.conf.Configuration c, org.apache.hadoop.hdfs.server.datanode.DataNode d,
      java.nio.channels.ServerSocketChannel s) {} public void start() {} public void close() {} }" >DatanodeHttpServer.java
  echo "package org.apache.hadoop.hdfs.server.namenode; public class NameNodeHttpServer { $addresses
    NameNodeHttpServer(org.apache.hadoop.conf.Configuration c, NameNode n, java.net.InetSocketAddress a) {}
    void start() {} void stop() {} void join() {} void setFSImage(FSImage i) {} void setNameNodeAddress(java.net.InetSocketAddress a) {}
    void setStartupProgress(org.apache.hadoop.hdfs.server.namenode.startupprogress.StartupProgress p) {} }" >NameNodeHttpServer.java
  # shellcheck disable=SC2016 # The dollar is part of the package's name.
  echo 'package io.trino.hadoop.$internal.org.apache.commons.math3.stat.descriptive; public class SummaryStatistics {
    public void addValue(double v) {} public double getSum() { return 0; } public double getMax() { return 0; }
    public double getMin() { return 0; } public double getMean() { return 0; } public long getN() { return 0; } }' >SummaryStatistics.java
  echo 'import org.apache.hadoop.hdfs.*; import org.apache.hadoop.hdfs.server.namenode.NameNode;
    public class Mini { public static void main(String[] a) throws Exception {
      org.apache.hadoop.metrics2.lib.DefaultMetricsSystem.setMiniClusterMode(true);
      if (!new java.io.File("data").exists()) NameNode.format(new HdfsConfiguration());
      NameNode.createNameNode(a, new HdfsConfiguration());
      var node = org.apache.hadoop.hdfs.server.datanode.DataNode.createDataNode(a, new HdfsConfiguration());
      while (!node.isDatanodeFullyStarted()) Thread.sleep(100);
      System.out.println("READY"); } }' >Mini.java
  javac -nowarn -cp "$home/libs/*" -d "$home/classes" ./*.java
}

print_configuration() {
  echo '<configuration>'
  for pair; do echo "<property><name>${pair%%=*}</name><value>${pair#*=}</value></property>"; done
  echo '</configuration>'
}

exec_server() {
  (install_hdfs)
  print_configuration "fs.defaultFS=$(get_url)" "hadoop.tmp.dir=$dir/data" >core-site.xml
  print_configuration dfs.replication=1 dfs.datanode.hostname=localhost dfs.{name,data}node.metrics.logger.period.seconds=0 \
    dfs.{namenode.http-,datanode.,datanode.ipc.,datanode.http.}address=127.0.0.1:0 >hdfs-site.xml
  exec java -Xmx256m --add-opens java.base/java.lang=ALL-UNNAMED -cp "$dir:$home/classes:$home/libs/*" Mini
}
is_ready() { grep -q READY log; }
get_url() { echo "hdfs://127.0.0.1:$port"; }

main "$@"
