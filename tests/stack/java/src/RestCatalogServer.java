import java.net.InetSocketAddress;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import org.apache.iceberg.jdbc.JdbcCatalog;
import org.apache.iceberg.rest.RESTCatalogAdapter;
import org.apache.iceberg.rest.RESTCatalogServlet;
import org.eclipse.jetty.ee10.servlet.ServletContextHandler;
import org.eclipse.jetty.ee10.servlet.ServletHolder;
import org.eclipse.jetty.http.UriCompliance;
import org.eclipse.jetty.server.HttpConnectionFactory;
import org.eclipse.jetty.server.Server;

/**
 * Serves Iceberg's reference REST catalog on loopback. Iceberg's own launcher binds every interface.
 *
 * <p>Usage: {@code RestCatalogServer FOLDER [CATALOG_PROPERTY=VALUE...]}. It prints the address
 * once it listens.
 */
public final class RestCatalogServer {
  public static void main(String[] args) throws Exception {
    String folder = args[0];

    // JdbcCatalog swaps a table's metadata with one conditional UPDATE, which is what decides a
    // race. With a single connection SQLite never answers "busy".
    Map<String, String> properties =
        new HashMap<>(
            Map.of(
                "uri", "jdbc:sqlite:" + folder + "/catalog.db?synchronous=OFF",
                "warehouse", "file://" + folder + "/warehouse",
                "io-impl", LocalFileIO.class.getName(),
                "clients", "1",
                "jdbc.schema-version", "V1",
                "jdbc.strict-mode", "true"));
    for (String property : List.of(args).subList(1, args.length)) {
      String[] keyAndValue = property.split("=", 2);
      properties.put(keyAndValue[0], keyAndValue[1]);
    }
    JdbcCatalog catalog = new JdbcCatalog();
    catalog.initialize("rest", properties);

    ServletContextHandler context = new ServletContextHandler();
    context.addServlet(
        new ServletHolder(new RESTCatalogServlet(new RESTCatalogAdapter(catalog))), "/*");

    Server server = new Server(new InetSocketAddress("127.0.0.1", 0));
    // The levels of a namespace are joined by %1F, which Jetty refuses by default.
    server
        .getConnectors()[0]
        .getConnectionFactory(HttpConnectionFactory.class)
        .getHttpConfiguration()
        .setUriCompliance(UriCompliance.LEGACY);
    server.setHandler(context);
    server.start();
    System.out.println("listening on http://127.0.0.1:" + server.getURI().getPort());
    server.join();
  }
}
