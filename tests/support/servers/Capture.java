import io.debezium.engine.DebeziumEngine;
import io.debezium.engine.format.Json;
import java.io.FileOutputStream;
import java.io.FileReader;
import java.io.PrintStream;
import java.util.Properties;

/** Runs a connector for each file of settings, and writes its messages to a file beside that. */
public class Capture {
    public static void main(String[] files) throws Exception {
        for (String file : files) {
            var settings = new Properties();
            settings.load(new FileReader(file));
            var out = new PrintStream(new FileOutputStream(file + ".jsonl"), true, "UTF-8");
            var engine = DebeziumEngine.create(Json.class)
                .using(settings)
                .using((succeeded, message, error) -> {
                    System.err.println(message + " " + error);
                    Runtime.getRuntime().halt(1);
                })
                .notifying(each -> out.printf(
                    "[\"%s\",%s,%s]\n", each.destination(), each.key(), each.value()))
                .build();
            new Thread(engine).start();
        }
    }
}
