//! Chooses the catalog.

use std::path::Path;
use std::sync::Arc;

use frazil_api::{Refused, Settings};
use frazil_iceberg_table::{Catalog, RestCatalog, SqlCatalog};

use super::keys::{
    CATALOG_IMPL, CATALOG_NAME, CATALOG_PREFIX, CATALOG_TYPE, CATALOG_URI, CATALOG_WAREHOUSE,
};

type Build = fn(&Settings) -> Result<Arc<dyn Catalog>, Refused>;

pub(crate) fn catalog(settings: &Settings, data_dir: &Path) -> Result<Arc<dyn Catalog>, Refused> {
    if !settings.entries().any(|(name, _)| name.starts_with("iceberg.catalog.")) {
        let warehouse = format!("file://{}", data_dir.join("warehouse").display());
        return sql(settings, &data_dir.join("catalog.db"), &warehouse);
    }
    let build = if settings.text(&CATALOG_IMPL).is_some() {
        let classes: [(_, Build); 2] = [
            ("org.apache.iceberg.rest.RESTCatalog", rest),
            ("org.apache.iceberg.jdbc.JdbcCatalog", jdbc),
        ];
        settings.choice(&CATALOG_IMPL, &classes)?
    } else {
        settings.choice::<Build>(&CATALOG_TYPE, &[("rest", rest), ("jdbc", jdbc)])?
    };
    build(settings)
}

fn rest(settings: &Settings) -> Result<Arc<dyn Catalog>, Refused> {
    let uri = settings.required(&CATALOG_URI)?;
    match RestCatalog::new(uri, settings.text(&CATALOG_WAREHOUSE), settings.text(&CATALOG_PREFIX)) {
        Ok(catalog) => Ok(Arc::new(catalog)),
        Err(error) => Err(settings.refuse(CATALOG_URI.name, error)),
    }
}

fn jdbc(settings: &Settings) -> Result<Arc<dyn Catalog>, Refused> {
    let path = settings.required(&CATALOG_URI).and_then(|uri| {
        let path = uri.strip_prefix("jdbc:sqlite:").map(|path| path.trim_start_matches("file:"));
        path.map(Path::new).filter(|path| path.is_absolute()).ok_or_else(|| {
            settings.refuse(CATALOG_URI.name, "must be jdbc:sqlite: and an absolute path")
        })
    });
    let warehouse = settings.required(&CATALOG_WAREHOUSE);
    sql(settings, path?, warehouse?)
}

fn sql(settings: &Settings, path: &Path, warehouse: &str) -> Result<Arc<dyn Catalog>, Refused> {
    match SqlCatalog::new(settings.required(&CATALOG_NAME)?, path.into(), warehouse) {
        Ok(catalog) => Ok(Arc::new(catalog)),
        Err(error) => Err(settings.refuse(CATALOG_WAREHOUSE.name, error)),
    }
}
