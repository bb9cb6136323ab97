#!/bin/bash
# needs: default-jdk-headless
# Compiles and runs a threaded program whose direct buffers and zlib streams are owned by the Java heap.
source "$(dirname "$0")/../workload.bash"

cat >Work.java <<'JAVA'
import java.nio.ByteBuffer;
import java.util.*;
import java.util.concurrent.*;
import java.util.zip.*;

public class Work {
    static long churn(int seed) {
        var live = new TreeMap<Integer, ByteBuffer>();
        var crc = new CRC32();
        for (int i = 0; i < 60000; i++) {
            byte[] text = (seed + ":" + i).repeat(10 + i % 150).getBytes();
            live.put(i * 7919 % 20011, ByteBuffer.allocateDirect(text.length).put(text).flip());
            if (i % 50 == 0) {
                var deflater = new Deflater();
                deflater.setInput(text);
                deflater.finish();
                crc.update(deflater.deflate(new byte[4096]));
                deflater.end();
            }
            if (i % 30000 == 29999) System.gc();
        }
        live.values().forEach(crc::update);
        return crc.getValue();
    }

    public static void main(String[] args) throws Exception {
        var pool = Executors.newFixedThreadPool(4);
        var jobs = new ArrayList<Callable<Long>>();
        for (int seed : new int[] {1, 2, 3, 4}) jobs.add(() -> churn(seed));
        var results = pool.invokeAll(jobs);
        pool.shutdown();
        for (var result : results) System.out.println(result.get());
    }
}
JAVA
$WRAP java -Xmx512m -XX:-UsePerfData Work.java
