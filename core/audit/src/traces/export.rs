//! Sending spans by OTLP. The library reads the standard variables, and batches on a thread of its own.

use std::{sync::Arc, time::Duration};

use opentelemetry::KeyValue;
use opentelemetry_otlp::{Protocol, SpanExporter, WithExportConfig, WithTonicConfig};
use opentelemetry_sdk::{
    Resource,
    error::OTelSdkResult,
    resource::{EnvResourceDetector, TelemetryResourceDetector},
    trace::{self, SdkTracerProvider, SpanData},
};
use parking_lot::Mutex;
use switchboard_process::home::variable;
use tokio::runtime::Handle;
use tonic::transport::ClientTlsConfig;

/// How long a stopping core waits for a collector.
pub(super) const LAST_EXPORT: Duration = Duration::from_secs(2);

pub(super) type Failure = Arc<Mutex<Option<String>>>;

/// The variable for traces, or else the one for every signal.
fn otlp_variable(name: &str) -> Option<String> {
    variable(&format!("OTEL_EXPORTER_OTLP_TRACES_{name}"))
        .or_else(|| variable(&format!("OTEL_EXPORTER_OTLP_{name}")))
}

pub(super) fn provider(failure: Failure) -> Result<Option<SdkTracerProvider>, String> {
    let endpoint = otlp_variable("ENDPOINT");
    let is_wanted = match variable("OTEL_TRACES_EXPORTER").map(|name| name.to_lowercase()).as_deref() {
        _ if variable("OTEL_SDK_DISABLED").is_some_and(|value| value.eq_ignore_ascii_case("true")) => false,
        None => endpoint.is_some(),
        Some("none") => false,
        Some("otlp") => true,
        Some(_) => return Err("OTEL_TRACES_EXPORTER must be otlp or none".into()),
    };
    if !is_wanted {
        return Ok(None);
    }
    let exporter = match otlp_variable("PROTOCOL").as_deref() {
        None | Some("http/protobuf") => {
            SpanExporter::builder().with_http().with_protocol(Protocol::HttpBinary).build()
        }
        // Left to itself, the library would trust no certificate.
        Some("grpc") if endpoint.is_some_and(|address| !address.starts_with("http://")) => {
            SpanExporter::builder()
                .with_tonic()
                .with_tls_config(ClientTlsConfig::new().with_native_roots())
                .build()
        }
        Some("grpc") => SpanExporter::builder().with_tonic().build(),
        Some(_) => return Err("OTEL_EXPORTER_OTLP_PROTOCOL must be http/protobuf or grpc".into()),
    };
    let exporter = Reporting {
        exporter: exporter.map_err(|error| error.to_string())?,
        runtime: Handle::current(),
        failure,
    };
    let resource = Resource::builder_empty()
        .with_service_name("switchboard")
        .with_attribute(KeyValue::new("service.version", env!("CARGO_PKG_VERSION")))
        .with_detectors(&[Box::new(TelemetryResourceDetector), Box::new(EnvResourceDetector::new())])
        .with_attributes(variable("OTEL_SERVICE_NAME").map(|name| KeyValue::new("service.name", name)));
    Ok(Some(
        SdkTracerProvider::builder().with_resource(resource.build()).with_batch_exporter(exporter).build(),
    ))
}

/// Reports a failure when it begins, where the library would report every batch.
#[derive(Debug)]
struct Reporting {
    exporter: SpanExporter,
    /// The library's thread has no timers or sockets of its own.
    runtime: Handle,
    failure: Failure,
}

impl trace::SpanExporter for Reporting {
    async fn export(&self, batch: Vec<SpanData>) -> OTelSdkResult {
        let error = self.runtime.block_on(self.exporter.export(batch)).err().map(|error| error.to_string());
        let known = std::mem::replace(&mut *self.failure.lock(), error.clone());
        if let (None, Some(error)) = (known, error) {
            tracing::info!(event = "trace_export_failed", error);
        }
        Ok(())
    }

    fn set_resource(&mut self, resource: &Resource) {
        self.exporter.set_resource(resource);
    }
}
