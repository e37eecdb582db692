// Runs a SQL script on a local Flink cluster. Arguments: the script, then KEY=VALUE options.
import java.nio.file.*;
import org.apache.flink.configuration.Configuration;
import org.apache.flink.table.api.*;

public class RunSql {
    public static void main(String[] args) throws Exception {
        Configuration options = new Configuration();
        for (int i = 1; i < args.length; i++) {
            String[] pair = args[i].split("=", 2);
            options.setString(pair[0], pair[1]);
        }
        TableEnvironment env = TableEnvironment.create(options);
        String script = Files.readString(Path.of(args[0])).replaceAll("(?m)^\\s*--.*$", "");
        for (String statement : script.split("(?m);\\s*$")) {
            if (statement.isBlank()) continue;
            TableResult result = env.executeSql(statement);
            if (statement.strip().matches("(?is)(SELECT|EXPLAIN).*")) result.print();
            else result.await();
        }
        System.exit(0);
    }
}
