import static java.nio.charset.StandardCharsets.UTF_8;

import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.IOException;
import java.io.PrintWriter;
import java.io.StringWriter;
import java.net.InetSocketAddress;
import java.util.stream.Collectors;
import org.apache.spark.sql.Row;
import org.apache.spark.sql.SparkSession;

/**
 * Runs the body of each HTTP request as one Spark SQL statement, one at a time. The answer is the
 * rows as a JSON array, or status 500 and a stack trace.
 *
 * <p>Spark takes its settings from system properties. The address is printed once Spark is up.
 */
public final class SparkSqlServer {
  public static void main(String[] args) throws IOException {
    SparkSession spark = SparkSession.builder().getOrCreate();
    spark.sparkContext().setLogLevel("WARN");
    HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", 0), 0);
    server.createContext("/", exchange -> serve(spark, exchange));
    server.start();
    System.out.println("listening on http://127.0.0.1:" + server.getAddress().getPort());
  }

  private static void serve(SparkSession spark, HttpExchange exchange) throws IOException {
    String statement = new String(exchange.getRequestBody().readAllBytes(), UTF_8);
    try {
      String rows =
          spark.sql(statement).collectAsList().stream()
              .map(Row::json)
              .collect(Collectors.joining(",", "[", "]"));
      answer(exchange, 200, rows);
    } catch (Exception | LinkageError error) {
      StringWriter trace = new StringWriter();
      error.printStackTrace(new PrintWriter(trace));
      answer(exchange, 500, trace.toString());
    }
  }

  private static void answer(HttpExchange exchange, int status, String text) throws IOException {
    byte[] body = text.getBytes(UTF_8);
    exchange.sendResponseHeaders(status, body.length);
    exchange.getResponseBody().write(body);
    exchange.close();
  }
}
