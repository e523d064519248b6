-- The stream workload: :transactions transactions, each of 60 inserts, 30 updates and 10 deletes.
DO $$
BEGIN
    FOR block IN 0 .. :transactions - 1 LOOP
        INSERT INTO orders
        SELECT id + :rows, customer_id, status, total, weight, paid, placed_at, shipped_at, note
        FROM orders WHERE id BETWEEN block * 100 + 1 AND block * 100 + 60;
        UPDATE orders SET status = 'done', total = total + 1 WHERE id BETWEEN block * 100 + 61 AND block * 100 + 90;
        DELETE FROM orders WHERE id BETWEEN block * 100 + 91 AND block * 100 + 100;
        COMMIT;
    END LOOP;
END $$;
