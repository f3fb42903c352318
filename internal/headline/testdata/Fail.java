import java.io.IOException;
import java.net.Socket;
import java.util.ArrayList;

/** Fails in the way that its argument names. */
public class Fail {
    static void fetch() throws IOException {
        new Socket("127.0.0.1", 1).close();
    }

    public static void main(String[] args) {
        var kept = new ArrayList<byte[]>();
        while (args[0].equals("heap")) {
            kept.add(new byte[8 << 20]);
        }
        try {
            fetch();
        } catch (IOException error) {
            throw new IllegalStateException("no settings", new RuntimeException("no answer", error));
        }
    }
}
