package org.apache.kafka.common.utils;

/** The Iceberg sink 1.12 asks this class for Kafka's version, and Kafka 4.4 has moved it. */
public final class AppInfoParser {
  public static String getVersion() {
    return org.apache.kafka.common.utils.internals.AppInfoParser.getVersion();
  }
}
