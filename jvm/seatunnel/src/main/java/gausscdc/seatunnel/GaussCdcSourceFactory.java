package gausscdc.seatunnel;

import java.io.Serializable;
import org.apache.seatunnel.api.configuration.util.OptionRule;
import org.apache.seatunnel.api.source.SeaTunnelSource;
import org.apache.seatunnel.api.source.SourceSplit;
import org.apache.seatunnel.api.table.connector.TableSource;
import org.apache.seatunnel.api.table.factory.TableSourceFactory;
import org.apache.seatunnel.api.table.factory.TableSourceFactoryContext;

/** The source {@code Gauss-CDC} of a job file. */
public final class GaussCdcSourceFactory implements TableSourceFactory {
    /** SeaTunnel finds this as a service. */
    public GaussCdcSourceFactory() {}

    @Override
    public String factoryIdentifier() {
        return GaussCdcSource.NAME;
    }

    /** The core checks the options, and reports every problem at once. */
    @Override
    public OptionRule optionRule() {
        return OptionRule.builder().build();
    }

    @Override
    public Class<GaussCdcSource> getSourceClass() {
        return GaussCdcSource.class;
    }

    @Override
    @SuppressWarnings("unchecked")
    public <T, S extends SourceSplit, C extends Serializable> TableSource<T, S, C> createSource(
            TableSourceFactoryContext context) {
        return () -> (SeaTunnelSource<T, S, C>) new GaussCdcSource(new Options(context.getOptions()));
    }
}
